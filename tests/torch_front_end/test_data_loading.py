"""The real time of DataLoaders is reported apart from the predictions."""

import pytest
from support.command_line import run_source

PROGRAM = """
import select, time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 8
    def __getitem__(self, index):
        select.select([], [], [], 0.05)
        return index
x = torch.empty(16384, 16384, device="cuda", dtype=torch.bfloat16)
seen = []
for batch in torch.utils.data.DataLoader(Slow(), num_workers={workers}, pin_memory=True):
    seen.append((time.time(), batch.item()))
    for _ in range({products}): x @ x
    torch.cuda.synchronize()
    last = time.time()
assert [index for _, index in seen] == list(range(8))
tensors = [x.new_empty(1) for _ in range(1000)]
start = time.perf_counter()
tensors.clear()
assert time.perf_counter() - start < 1e-5
print(last - seen[0][0])
"""


@pytest.mark.parametrize(("workers", "products", "starves"), [(0, 1, True), (2, 10, False)])
def test_loading_is_shown_apart(tmp_path, workers, products, starves):
    done = run_source(tmp_path, PROGRAM.format(workers=workers, products=products))
    assert done.ending == ("ok", 0), done.err
    loading, predicted = done.report["data_loading"], done.report["predicted_seconds"]
    assert (loading["batches"], loading["workers"], loading["starves_gpu"]) == (8, workers, starves)
    assert 0.3 < loading["seconds"] * max(workers, 1) < 0.8
    assert predicted == pytest.approx(done.report["devices"][0]["kernel_seconds"], rel=0.05)
    assert float(done.out) == pytest.approx(predicted, rel=0.2)
    assert "measured on this machine" in done.err
    assert ("would starve the GPU" in done.err) is starves
