import pytest
from support.command_line import run_source, write_script

from gpufake.machine.profiles import builtin_profiles
from gpufake.machine.settings import Settings


@pytest.mark.parametrize("profile", builtin_profiles().values(), ids=builtin_profiles())
def test_settings_survive_the_environment(profile):
    settings = Settings(profile, 3, "placeholder")
    assert Settings.from_json(settings.to_json()) == settings


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_workers_get_a_like_machine(tmp_path, method):
    source = f"""
        import multiprocessing
        def work():
            import cupy
            cupy.empty(2**30, 'uint8')
            return cupy.cuda.runtime.getDeviceCount(), cupy.cuda.Device().compute_capability
        if __name__ == '__main__':
            with multiprocessing.get_context('{method}').Pool(1) as pool:
                print(pool.apply(work))
    """
    done = run_source(tmp_path, source, "--gpu", "t4", "--gpus", "3")
    assert (done.out, done.ending) == ("(3, '75')\n", ("ok", 0)), done.err
    assert done.report["devices"][0]["peak_allocated"] == 2**30


def test_children_are_lazy_and_keep_their_sitecustomize(tmp_path):
    write_script(tmp_path, "MARK = 'theirs'", "site/sitecustomize.py")
    child = "import sys, sitecustomize; print(sitecustomize.MARK, 'gpufake' in sys.modules)"
    source = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    done = run_source(tmp_path, source, "--quiet", env={"PYTHONPATH": str(tmp_path / "site")})
    assert (done.out, done.err) == ("theirs False\n", "")


def test_what_a_child_lacks_is_not_blamed_on_the_program(tmp_path):
    write_script(tmp_path, "import cupy, gpufake\nraise gpufake.UnsupportedError('f')", "child.py")
    source = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'], check=True)"
    done = run_source(tmp_path, source)
    assert done.ending == ("unsupported", 3)
    assert done.findings("unsupported")[0]["locations"][0]["line"] == 2
    assert not done.findings("child-process")


@pytest.mark.parametrize("ending", ["sys.exit(5)", "os._exit(5)", "1 / 0"])
def test_forked_children_do_not_report(tmp_path, ending):
    source = f"""
        import os, sys
        if not os.fork():
            {ending}
        os.wait()
        os.kill(os.getpid(), 9)
    """
    done = run_source(tmp_path, source)
    assert done.report["error"]["type"] == "SIGKILL"
    assert done.err.count("gpufake: error") == 1
