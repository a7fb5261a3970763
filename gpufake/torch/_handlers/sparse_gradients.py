"""The gradient of a bag of embeddings, which is sparse if the bag asks for that."""

from __future__ import annotations

from typing import Any

from gpufake.torch._execution import handler, run
from gpufake.torch._handlers.shared_kernels import by_shared_kernel
from gpufake.torch._operators import Operator


@handler("_embedding_bag_backward")
def bag_gradient(operator: Operator, *args: Any) -> Any:
    is_sparse = operator.bind(args, {})["sparse"]
    return (by_shared_kernel if is_sparse else run)(operator, *args)
