import pytest
import torch
from support.torch_layers import assert_layer_like_cpu, empty, requested_bytes
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")
NETWORKS = [
    nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True, dropout=0.1),
    nn.LSTM(4, 6, proj_size=3),
    nn.GRU(4, 6, 2, bias=False),
    nn.RNN(4, 6),
    nn.RNN(4, 6, nonlinearity="relu"),
]


class Packed(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        packed, state = self.network(pack_padded_sequence(x, [5, 3, 2]))
        return pad_packed_sequence(packed)[0], state


def test_cudnn_is_there():
    assert torch.backends.cudnn.is_available()
    assert torch.backends.cudnn.version() >= 90000


@pytest.mark.skipif(not hasattr(torch._C, "_cudnn"), reason="needs a CUDA wheel")
def test_cudnn_is_the_installed_one():
    major, minor, patch = torch._C._cudnn.getRuntimeVersion()  # From the library itself.
    expected = major * 10000 + minor * 100 + patch
    assert torch.backends.cudnn.version() == torch._C._cudnn.getVersionInt() == expected


@pytest.mark.filterwarnings("error:RNN module weights")
@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize("network", NETWORKS, ids=str)
def test_networks_are_like_the_cpus(network, enabled):
    with torch.backends.cudnn.flags(enabled=enabled):
        for layer in (network, Packed(network)):
            assert_layer_like_cpu(layer, torch.randn(5, 3, 4), strides=False, values=False)


@pytest.mark.parametrize("cell", [nn.LSTMCell(4, 6), nn.GRUCell(4, 6), nn.GRUCell(4, 6, False)])
def test_cells_are_like_the_cpus(cell):
    assert_layer_like_cpu(cell, torch.randn(3, 4), strides=False, values=False)


def test_flattening_shares_one_buffer_and_keeps_the_values():
    network = nn.LSTM(4, 6, 2)
    expected = [each.clone() for each in network.parameters()]
    weights = list(network.cuda().parameters())
    assert len({each.untyped_storage().data_ptr() for each in weights}) == 1
    torch.testing.assert_close([each.cpu() for each in weights], expected)
    weights[1].data = weights[1].data.clone()
    with pytest.warns(UserWarning, match="flatten_parameters"):
        network(empty(5, 3, 4))


def test_only_training_keeps_a_reserve():
    network, x = nn.GRU(4, 6).cuda(), empty(5, 3, 4)
    results = (5 * 3 * 6 + 3 * 6) * 4
    assert requested_bytes(lambda: network(x))[1] > 2 * results
    with torch.inference_mode():
        assert requested_bytes(lambda: network.eval()(x))[1] == results
    with pytest.raises(RuntimeError, match="only be called in training mode"):
        network(x)[0].sum().backward()


def test_autocast_runs_in_float16_and_gives_float32_gradients():
    network = nn.LSTM(4, 6).cuda()
    with torch.autocast("cuda"):
        output, _ = network(empty(5, 3, 4))
    output.sum().backward()
    assert output.dtype == torch.float16
    assert {each.grad.dtype for each in network.parameters()} == {torch.float32}


def test_weights_left_on_the_host_are_refused():
    with pytest.raises(RuntimeError, match="not at the same device"):
        nn.GRU(4, 6)(empty(5, 3, 4))


def test_without_cudnn_an_lstm_runs_fused_cells():
    """The peak is that of PyTorch 2.14.1's host code."""
    lstm, x = torch.nn.LSTM(512, 512).cuda(), torch.empty(3, 32, 512, device="cuda")
    with torch.backends.cudnn.flags(enabled=False):
        lstm(x)[0].sum().backward()
        peak, _ = requested_bytes(lambda: lstm(x)[0].sum().backward())
    assert peak == pytest.approx(18_169_864, rel=0.001)
