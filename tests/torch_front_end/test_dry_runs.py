"""Real training scripts, in folders with real results. A plain run on the CPU makes those."""

import json
import os
import subprocess
import sys

import pytest
from support.command_line import gpufake, write_script
from support.file_operations import snapshot


def plain(folder, *arguments):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "program.py", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def dry(folder, *arguments, command="run"):
    before = snapshot(folder, exact=True)
    done = gpufake(folder, command, *arguments)
    assert done.returncode == 0, done.stderr
    assert snapshot(folder, exact=True) == before
    return done


def test_trainer_resumes_after_a_dry_run(tmp_path):
    pytest.importorskip("transformers")
    source = """
        import sys, torch, transformers as T
        config = T.GPT2Config(n_layer=1, n_embd=128, n_head=2, vocab_size=512, n_positions=32)
        data = [dict(input_ids=(t := torch.randint(512, (32,))), labels=t) for _ in range(64)]
        arguments = T.TrainingArguments(
            "out", max_steps=int(sys.argv[1]), save_steps=1, save_total_limit=1, report_to=[],
            disable_tqdm=True, logging_strategy="no",
        )
        class Starts(T.TrainerCallback):
            def on_train_begin(self, args, state, control, **_):
                print("starts at", state.global_step)
        trainer = T.Trainer(T.GPT2LMHeadModel(config), arguments, train_dataset=data)
        trainer.add_callback(Starts)
        try:
            result = trainer.train(resume_from_checkpoint=len(sys.argv) > 2 or None)
        finally:
            trainer.save_model()
        trainer.save_metrics("train", result.metrics)
    """
    write_script(tmp_path, source)
    plain(tmp_path, "4")
    cut = dry(tmp_path, "--max-steps", "2", "program.py", "8", "resume")
    assert "starts at 4" in cut.stdout and "out/checkpoint-4/" in cut.stderr
    assert "4 optimizer steps" in dry(tmp_path, "program.py", "8", "resume").stderr
    assert "starts at 4" in plain(tmp_path, "6", "resume")
    state = json.loads((tmp_path / "out/checkpoint-6/trainer_state.json").read_text())
    assert state["global_step"] == 6


def test_lightning_resumes_from_the_real_last_checkpoint(tmp_path):
    pytest.importorskip("lightning")
    source = """
        import sys, torch, lightning as L
        class Model(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(256, 256)
            def on_train_start(self): print("starts at", self.current_epoch)
            def training_step(self, batch, index): return self.layer(batch).square().mean()
            def configure_optimizers(self): return torch.optim.Adam(self.parameters())
        saving = L.pytorch.callbacks.ModelCheckpoint("ck", save_last=True)
        trainer = L.Trainer(
            max_epochs=int(sys.argv[1]), callbacks=[saving], logger=False, enable_progress_bar=False
        )
        batches = torch.utils.data.DataLoader(torch.randn(256, 256), batch_size=128)
        trainer.fit(Model(), batches, ckpt_path="last" if sys.argv[2:] else None)
    """
    write_script(tmp_path, source)
    plain(tmp_path, "3")
    assert "ck/last-v1.ckpt" in dry(tmp_path, "program.py", "1").stderr
    assert "starts at 3" in plain(tmp_path, "4", "resume")


def test_placeholders_never_reach_the_cache_of_datasets(tmp_path):
    pytest.importorskip("datasets")
    source = """
        import os, datasets, torch
        if not os.path.exists("raw"):
            datasets.Dataset.from_dict({"x": [1.0] * 64}).save_to_disk("raw")
        def embed(batch):
            device = "cuda" if torch.cuda.is_available() else "cpu"
            return {"e": torch.rand(64, 512, device=device).ceil().sum(1).tolist()}
        print(datasets.load_from_disk("raw").map(embed, batched=True)[0]["e"])
    """
    write_script(tmp_path, source)
    assert float(dry(tmp_path, "program.py").stdout) < 1
    assert plain(tmp_path) == "512.0\n"


def test_a_save_in_finally_and_a_new_folder(tmp_path):
    source = """
        import os, torch
        assert not os.path.exists("steps")
        model = torch.nn.Linear(20, 1).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        try:
            for step in range(500):
                model(torch.ones(4, 20).cuda()).sum().backward()
                optimizer.step()
                os.makedirs(f"steps/{step}")
        finally:
            torch.save({"step": step, "model": model.state_dict()}, "model.pt")
            print(torch.load("model.pt")["step"])
    """
    write_script(tmp_path, source)
    (tmp_path / "model.pt").write_text("trained")
    assert dry(tmp_path, "--max-steps", "2", "program.py").stdout == "1\n"


def test_every_writer_reads_back_what_it_wrote(tmp_path):
    source = """
        import gzip, os, shutil, tarfile, numpy, torch, safetensors.torch, safetensors.numpy
        import torch.distributed.checkpoint as distributed
        device = "cuda" if torch.cuda.is_available() else "cpu"
        size = 512 if device == "cuda" else 4
        model = torch.nn.Linear(size, size).to(device)
        state, x = model.state_dict(), torch.randn(2, size, device=device)
        array = model.weight.detach().cpu().numpy()
        shutil.rmtree("out", ignore_errors=True)
        os.makedirs("out")
        os.chdir("out")
        torch.save(state, "a.pt")
        os.replace("a.pt", "b.pt")
        os.symlink("b.pt", "latest")
        with gzip.open("c.gz", "wb") as file:
            torch.save(state, file)
        with tarfile.open("d.tar", "w") as archive:
            archive.add("b.pt")
        safetensors.torch.save_file(state, "e.safetensors")
        safetensors.numpy.save_file({"weight": array * 2}, "f.safetensors")
        torch.jit.save(torch.jit.script(model), "g.pt")
        torch.export.save(torch.export.export(model, (x,)), "h.pt2")
        distributed.save(state, checkpoint_id="i")
        distributed.load(state, checkpoint_id="i")
        array.tofile("j.bin")
        print({
            len(each["weight"]) for each in (
                torch.load("latest", mmap=True),
                torch.load(gzip.open("c.gz")),
                torch.load(tarfile.open("d.tar").extractfile("b.pt")),
                safetensors.torch.load_file("e.safetensors"),
                safetensors.numpy.load_file("f.safetensors"),
                torch.jit.load("g.pt").state_dict(),
                torch.export.load("h.pt2").state_dict,
                {"weight": numpy.memmap("j.bin", "f").reshape(size, -1)},
            )
        })
    """
    write_script(tmp_path, source)
    assert plain(tmp_path) == "{4}\n"
    assert dry(tmp_path, "program.py").stdout == "{512}\n"


def test_runs_of_fit_that_prune_and_overwrite_at_once(tmp_path):
    source = """
        import glob, os, sys, torch
        assert open("model.pt").read() == "trained"
        for old in glob.glob("*.pt"):
            os.remove(old)
        with open("model.pt", "wb") as file:
            torch.save(torch.randn(int(sys.argv[1]), 512, device="cuda"), file)
    """
    write_script(tmp_path, source)
    (tmp_path / "model.pt").write_text("trained")
    flags = ["--vary", "n=1..1", "--vary", "k=a,b", "--jobs", "2"]
    dry(tmp_path, *flags, "--", "program.py", "{n}", "{k}", command="fit")


def test_a_7b_checkpoint_takes_neither_disk_nor_memory(tmp_path):
    source = """
        import os, resource, torch, safetensors.torch, torch.distributed.checkpoint as distributed
        state = {str(n): torch.empty(2**27, dtype=torch.bfloat16, device="cuda") for n in range(53)}
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        torch.save(state, "a.pt")
        torch.save({name: each.cpu() for name, each in state.items()}, "b.pt")
        safetensors.torch.save_file(state, "c.safetensors")
        distributed.save(state, checkpoint_id=".")
        print(os.path.getsize("c.safetensors") // 10**9)
        print(sum(os.stat(name).st_blocks * 512 for name in os.listdir()) // 2**20)
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 2**20)
    """
    write_script(tmp_path, source)
    assert dry(tmp_path, "program.py").stdout.split() == ["14", "0", "0"]
