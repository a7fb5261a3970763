# Sourced by the other scripts, from the repository's root.

# enter_environment NAME REQUIREMENT: make a virtual environment if need be, and put it on PATH.
enter_environment() {
    local python=${PYTHON:-python3} version venv wanted
    version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "gpufake needs Python 3.11 or later, and $python is $version; set PYTHON=" >&2
        exit 2
    fi
    venv=$PWD/.venv-$1-$version
    # The stamp is written last, so an install that was cut short is done again.
    wanted="$PWD $2 $(cksum <pyproject.toml)"
    if [[ ! -x $venv/bin/python || $(cat "$venv/stamp" 2>/dev/null) != "$wanted" ]]; then
        echo "Installing $2 into $venv" >&2
        "$python" -m venv --clear "$venv"
        "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$2" ||
            exit
        echo "$wanted" >"$venv/stamp"
    fi
    export PATH=$venv/bin:$PATH VIRTUAL_ENV=$venv
}

enter_test_environment() { enter_environment test '.[dev,cupy,numba,distributed,test-torch]'; }
enter_cuda_environment() { enter_environment test-cuda '.[test-torch-cuda]'; }
