"""Exact means exact, whatever the caller has set; and the caller gets it all back."""

import pytest
import torch
from torch import backends

from model_zoo.devices import arithmetic

OPERATIONS = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv
CALLERS = {
    "nothing": lambda: None,
    "everything": lambda: setattr(backends, "fp32_precision", "tf32"),
    "cudnn": lambda: setattr(backends.cudnn, "fp32_precision", "tf32"),
    "one operation": lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
    "products": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "the cpu": lambda: setattr(backends.mkldnn.conv, "fp32_precision", "bf16"),
    "older flags": lambda: torch.set_float32_matmul_precision("medium"),
}


def precisions(owners=OPERATIONS):
    return [owner.fp32_precision for owner in owners]


@pytest.fixture
def as_torch_starts():
    with arithmetic(tf32=False):  # It puts back whatever the test sets.
        backends.cudnn.allow_tf32 = True
        for operation in (backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv):
            operation.fp32_precision = "none"
        yield


@pytest.mark.parametrize("caller", CALLERS)
def test_flags(as_torch_starts, caller):
    CALLERS[caller]()
    before = precisions([backends, backends.cudnn, *OPERATIONS])
    with arithmetic(tf32=False):
        assert precisions() == ["ieee"] * 4
        with arithmetic(tf32=True):
            assert precisions() == ["tf32", "tf32", "ieee", "ieee"]
    assert precisions([backends, backends.cudnn, *OPERATIONS]) == before


def test_a_network_may_still_use_the_older_flags(as_torch_starts):
    with arithmetic(tf32=False):
        assert not backends.cudnn.allow_tf32 and not backends.cuda.matmul.allow_tf32
    assert backends.cudnn.allow_tf32


def test_a_callers_autocast_is_off_inside():
    with torch.autocast("cpu", torch.bfloat16), arithmetic(tf32=False):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
