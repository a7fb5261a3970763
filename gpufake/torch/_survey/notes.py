"""What a survey finds, as plain data. This may be imported without torch."""

from __future__ import annotations

from enum import StrEnum

from msgspec import Struct


class Place(Struct, frozen=True, array_like=True):
    """The expression that a frame is evaluating. Columns count UTF-8 bytes, as in `ast`."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int


#: The frames in the user's own files, outermost first.
Stack = tuple[Place, ...]


class Habit(StrEnum):
    """Something that the program was seen to do."""

    PYTORCH = "pytorch"
    CUPY = "cupy"
    FLOAT32_PRODUCT = "float32 product"
    TF32_PRODUCT = "tf32 product"
    EAGER_PRODUCT = "eager product"
    AUTOCAST_IN_TRAINING = "autocast in training"
    AUTOCAST_IN_INFERENCE = "autocast in inference"
    DIFFERENTIATING = "differentiating"
    COMPILING = "compiling"
    CHECKPOINTING = "checkpointing"
    EXPANDABLE_SEGMENTS = "expandable segments"
    BITSANDBYTES_INSTALLED = "bitsandbytes installed"


class Note(Struct, frozen=True, tag=True):
    pass


class Seen(Note, frozen=True):
    habit: Habit


class Loaded(Note, frozen=True):
    """The edited form of this file was run."""

    file: str


class Forward(Note, frozen=True):
    """A call of an outermost module, or a matrix product outside any module."""

    stack: Stack
    records_gradients: bool


class Backward(Note, frozen=True):
    stack: Stack
    #: Those with gradients since the last backward pass, in order.
    forwards: tuple[Stack, ...]


class Step(Note, frozen=True):
    stack: Stack


class Alias(Struct, frozen=True):
    """An expression that gives a model, in the frame that is at `place`."""

    place: Place
    expression: str


class Model(Note, frozen=True):
    """Its parts are given as what follows an alias, such as `.layers[1:5]`."""

    #: Outermost frame first.
    aliases: tuple[Alias, ...]
    #: The part that the program called.
    called: str
    #: Whether the `forward` of that part is one of PyTorch's own.
    is_built_in: bool
    is_trained: bool
    is_float32: bool
    has_batch_norm: bool
    is_data_parallel: bool
    #: The method with which a model of transformers or diffusers checkpoints its own blocks.
    checkpointing_method: str | None
    #: Each is a sequence of repeated blocks, or else a single one of them.
    block_lists: tuple[str, ...]
    blocks: tuple[str, ...]
    #: Long `Sequential`s of plain layers, with their lengths.
    chains: tuple[tuple[str, int], ...]
    #: The name of the memory format that suits its convolutions, if it has any.
    memory_format: str | None
    has_memory_format: bool


class Optimizer(Note, frozen=True):
    #: None if a library made it.
    place: Place | None
    name: str
    package: str
    can_fuse: bool
    is_fused: bool
    has_momentum: bool


class Trainer(Note, frozen=True):
    """The settings of a library that owns the loop."""

    library: str
    #: The user's call of their constructor, if there is one.
    place: Place | None
    is_from_command_line: bool = False
    #: Its name differs between releases of transformers.
    checkpointing_flag: str = ""


AnyNote = Seen | Loaded | Forward | Backward | Step | Model | Optimizer | Trainer
