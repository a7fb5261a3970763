"""Every load, store and atomic of a kernel. No other code turns its addresses into the host's."""

from __future__ import annotations

from gpufake.ptx.runtime.findings import doubt, report, suspect, use
from gpufake.ptx.runtime.primitives import address_of, at, below, copy, fill, peek, poke
from gpufake.ptx.runtime.races import acquire, publish, watch_read, watch_write
from gpufake.ptx.runtime.records import (
    ACQUIRES,
    ELEMENT_SHIFT,
    FAILED,
    FRESH,
    GAVE_UP,
    GENERIC,
    GLOBAL,
    IS_ARGUMENT,
    IS_FLOAT,
    LOCAL,
    LOCAL_WINDOW,
    LOOSE,
    MAY_SYNC,
    MAY_WRITE_GLOBAL,
    MAY_WRITE_LOCAL,
    MAY_WRITE_SHARED,
    MISALIGNED,
    ORIGIN_INDEX,
    OUT_OF_BOUNDS,
    PUBLISHES,
    REPEATED_POLL,
    REPLACES,
    SHARED,
    SHARED_WINDOW,
    SIZE_SHIFT,
    SPACE_SHIFT,
    UNKNOWN,
    UNWRITTEN_READS,
    WANTS_ORIGIN,
    WRITTEN,
    Block,
    Launch,
    Region,
    Span,
    Thread,
)

_EACH_BYTE = 0x0101_0101_0101_0101
_MIXER = 0x9E37_79B9_7F4A_7C15
#: A thread that faults so often is probably searching memory that is not there.
_MAX_BAD_ACCESSES = 100_000
#: In an access's code: a marked address, a signal, or a value that may be a pointer.
_UNUSUAL = 255 | ACQUIRES | PUBLISHES | WANTS_ORIGIN
_SPARE: int = Thread.spare.offset  # type: ignore[attr-defined]


def _get(address: int, size: int) -> int:
    if size == 4:
        return peek(address, 4)
    if size >= 8:
        return peek(address, 8)
    return peek(address, 2) if size == 2 else peek(address, 1)


def _put(address: int, size: int, low: int, high: int) -> None:
    if size == 4:
        poke(address, 4, low)
    elif size >= 8:
        poke(address, 8, low)
        if size == 16:
            poke(address + 8, 8, high)
    elif size == 2:
        poke(address, 2, low)
    else:
        poke(address, 1, low)


def _folded(marks: int) -> int:
    marks |= marks >> 32
    marks |= marks >> 16
    return (marks | marks >> 8) & 0x7F


def _space(address: int, code: int) -> int:
    space = code >> SPACE_SHIFT & 3
    if space != GENERIC:
        return space
    if below(address - SHARED_WINDOW + (1 << 32), 1 << 33):
        return SHARED
    return LOCAL if below(address - LOCAL_WINDOW + (1 << 32), 1 << 33) else GLOBAL


def _holds(region: Region, address: int, size: int) -> bool:
    offset = address - region.address
    return below(offset, region.size) and offset + size <= region.size


def region_near(block: Block, address: int) -> Region:
    """The region that holds a generic address if any does. It may be the empty one."""
    launch = at(Launch, block.launch)
    low = 0
    high = launch.span_count
    while high - low > 1:
        middle = (low + high) // 2
        if at(Span, launch.spans, middle).start <= address:
            low = middle
        else:
            high = middle
    return at(Region, block.regions, at(Span, launch.spans, low).widest)


def refuse(thread: Thread, kind: int, code: int, index: int, address: int, space: int) -> None:
    launch = at(Launch, at(Block, thread.block).launch)
    if thread.until or code & UNKNOWN:
        launch.is_partial = 1
        return
    report(thread, kind, code, index, address, space)
    thread.bad_accesses += 1
    if thread.bad_accesses > _MAX_BAD_ACCESSES:
        launch.is_aborted = FAILED


def _resolve(thread: Thread, address: int, origin: int, code: int, space: int) -> Region:
    """The region of a good access, or null. A shared address has been made generic."""
    block = at(Block, thread.block)
    size = code >> SIZE_SHIFT & 255
    index = origin & ORIGIN_INDEX
    region = at(
        Region, block.regions, index if index < at(Launch, block.launch).region_count else 0
    )
    is_own = region.space == space and (
        region.origin == origin or (region.origin ^ LOOSE == origin and address >= region.address)
    )
    if not is_own:
        region = region_near(block, address)
    if not _holds(region, address, size) or region.space != space:
        is_near = region.space == space and below(address - region.address, region.size + 4096)
        index = region.origin & ORIGIN_INDEX if is_own or is_near else 0
        refuse(thread, OUT_OF_BOUNDS, code, index, address, space)
        return at(Region, 0)
    if address & size - 1:
        refuse(thread, MISALIGNED, code, region.origin & ORIGIN_INDEX, address, space)
        return at(Region, 0)
    return region


def _generic(address: int, code: int) -> int:
    if code >> SPACE_SHIFT & 3 == SHARED:
        return SHARED_WINDOW + (address << 32 >> 32)
    return address


def _local(thread: Thread, address: int, code: int) -> int:
    """The host address of a good access, or 0."""
    offset = address - LOCAL_WINDOW if code >> SPACE_SHIFT & 3 == GENERIC else address
    size = code >> SIZE_SHIFT & 255
    if not below(offset, thread.local_top) or offset + size > thread.local_top:
        refuse(thread, OUT_OF_BOUNDS, code, 0, offset, LOCAL)
        return 0
    if offset & size - 1:
        refuse(thread, MISALIGNED, code, 0, offset, LOCAL)
        return 0
    return thread.local + offset


def _is_sure(thread: Thread, code: int) -> bool:
    """Whether the access certainly happens, at this address."""
    if code & 255 or thread.until:
        use(thread, 0 if code & UNKNOWN else code & 255)
        launch = at(Launch, at(Block, thread.block).launch)
        if launch.is_sample:
            launch.is_partial = 1
            return False
    return True


def _spare(thread: Thread) -> int:
    """Zeros. In a sample they are unknown, so that one fault does not lead to others."""
    thread.spare = thread.spare_high = 0
    thread.marks = _EACH_BYTE if at(Launch, at(Block, thread.block).launch).is_sample else 0
    return address_of(thread) + _SPARE


def _poll(thread: Thread, host: int, code: int) -> None:
    """A thread that sees the same again is probably waiting for another block."""
    if code & ACQUIRES:
        block = at(Block, thread.block)
        seen = host + _get(host, code >> SIZE_SHIFT & 255) * _MIXER
        block.polls = max(block.polls, REPEATED_POLL if seen == thread.last_seen else 1)
        thread.last_seen = seen


def _signal(thread: Thread, code: int, space: int) -> None:
    if code & ACQUIRES:
        acquire(thread, space)
    if code & PUBLISHES:
        publish(thread, space)


def _element_marks(marks: int, code: int) -> int:
    """From the marks of bytes in memory, a byte for each element."""
    element = code >> ELEMENT_SHIFT & 255
    packed = shift = 0
    for offset in range(0, code >> SIZE_SHIFT & 255, element):
        packed |= _folded(_get(marks + offset, element)) << shift
        shift += 8
    return packed


def _mark_elements(marks: int, code: int, packed: int) -> None:
    element = code >> ELEMENT_SHIFT & 255
    for offset in range(0, code >> SIZE_SHIFT & 255, element):
        repeated = (packed & 255) * _EACH_BYTE
        _put(marks + offset, element, repeated, repeated)
        packed >>= 8


def _unwritten_marks(thread: Thread, region: Region, address: int, code: int, marks: int) -> int:
    """Marks for the elements of which no byte was written. A struct's padding never is."""
    element = code >> ELEMENT_SHIFT & 255
    packed = shift = 0
    for offset in range(0, code >> SIZE_SHIFT & 255, element):
        found = _get(marks + offset, element)
        is_unwritten = not found
        if region.space == GLOBAL:
            is_unwritten = found != 0
            for byte in range(element if found else 0):
                is_unwritten = is_unwritten and peek(marks + offset + byte, 1) != 0
        if is_unwritten:
            index = region.origin & ORIGIN_INDEX
            packed |= suspect(thread, code, index, address + offset, region.space) << shift
        shift += 8
    return packed


def fresh_marks(thread: Thread, host: int, code: int) -> int:
    """The same for local memory."""
    marks = host + at(Launch, at(Block, thread.block).launch).local_bytes
    element = code >> ELEMENT_SHIFT & 255
    fresh = FRESH * _EACH_BYTE << 64 - 8 * min(element, 8)
    packed = shift = 0
    for offset in range(0, code >> SIZE_SHIFT & 255, element):
        if _get(marks + offset, element) << 64 - 8 * min(element, 8) == fresh:
            packed |= suspect(thread, code, 0, host - thread.local + offset, LOCAL) << shift
        shift += 8
    return packed


def invent(thread: Thread, address: int, code: int) -> int:
    """Stand-ins for unknown values: small, ordinary, and different from place to place."""
    spare = _spare(thread)
    element = code >> ELEMENT_SHIFT & 255
    for offset in range(0, code >> SIZE_SHIFT & 255, element):
        noise = (address + offset) * _MIXER >> 40
        value = 1 + (noise >> 18 & 15)
        if code & IS_FLOAT:
            value = (
                0x3FE << 52 | (noise & 0xFFFFF) << 32
                if element == 8
                else 0x3F << 24 | noise & 0x7FFFFF
            )
        _put(spare + offset, element, value, 0)
    return spare


def _read_shared(thread: Thread, region: Region, address: int, code: int, is_sure: int) -> int:
    block = at(Block, thread.block)
    marks = block.shared_marks + address - SHARED_WINDOW
    size = code >> SIZE_SHIFT & 255
    if not is_sure or block.doubts & (MAY_WRITE_SHARED | MAY_SYNC):
        thread.marks = _EACH_BYTE
    elif size <= 8 and _get(marks, size) << 64 - 8 * size == WRITTEN * _EACH_BYTE << 64 - 8 * size:
        thread.marks = 0
    else:
        thread.marks = _element_marks(marks, code) | _unwritten_marks(
            thread, region, address, code, marks
        )
    return block.shared + address - SHARED_WINDOW


def _read_global(thread: Thread, region: Region, address: int, code: int, is_sure: int) -> int:
    block = at(Block, thread.block)
    launch = at(Launch, block.launch)
    offset = address - region.address
    host = region.host + offset
    # Blocks that the sample leaves out may have written it, and the sample's own writes are lost.
    is_stale = launch.is_sample and region.is_watched
    thread.marks = 0 if is_sure and not is_stale else _EACH_BYTE
    if not region.host:
        host = invent(thread, address, code)
        if not launch.is_sample:
            launch.is_partial = 1
            launch.is_aborted = GAVE_UP
    elif region.marks:
        thread.marks |= _element_marks(region.marks + offset, code)
        thread.origins = (
            peek(region.origins + offset, 4) | peek(region.origins + offset + 8, 4) << 32
        )
    if (
        region.unwritten
        and is_sure
        and not (
            is_stale
            and (region.bytes_written or block.has_acquired or block.doubts & MAY_WRITE_GLOBAL)
        )
    ):
        marks = region.unwritten + (0 if region.is_new else offset)
        thread.marks |= _unwritten_marks(thread, region, address, code, marks)
    return host


def _loose_origin(thread: Thread, pointer: int) -> int:
    region = region_near(at(Block, thread.block), pointer)
    return region.origin ^ LOOSE if _holds(region, pointer, 1) else 0


def count_unplaced(thread: Thread, origin: int, code: int, is_write: int) -> None:
    """An access whose address is unknown still costs, and its array may be known."""
    block = at(Block, thread.block)
    if origin & ORIGIN_INDEX < at(Launch, block.launch).region_count:
        region = at(Region, block.regions, origin & ORIGIN_INDEX)
        if region.origin == origin and code & UNKNOWN:
            cost = (code >> SIZE_SHIFT & 255) * thread.weight
            region.bytes_written += cost * is_write
            region.bytes_read += cost * (1 - is_write)


def _plain_input(thread: Thread, address: int, origin: int, size: int) -> int:
    """The host address of a good read from a known array that no thread writes, or 0."""
    block = at(Block, thread.block)
    if origin & ORIGIN_INDEX >= at(Launch, block.launch).region_count:
        return 0
    region = at(Region, block.regions, origin & ORIGIN_INDEX)
    if region.origin != origin or region.is_watched | region.unwritten | region.marks:
        return 0
    if not region.host or not _holds(region, address, size):
        return 0
    region.bytes_read += size
    return region.host + address - region.address


def _plain_local(thread: Thread, offset: int, size: int) -> int:
    """The same for local memory whose bytes are all written and have no marks."""
    if size > 8 or not below(offset, thread.local_top) or offset + size > thread.local_top:
        return 0
    host = thread.local + offset
    marks = peek(host + at(Launch, at(Block, thread.block).launch).local_bytes, 8)
    return 0 if marks << 64 - 8 * size else host


def load(thread: Thread, address: int, origin: int, code: int) -> int:
    """Where to read. Sets the thread's `marks`, a byte for each element, and its `origins`."""
    size = code >> SIZE_SHIFT & 255
    space = code >> SPACE_SHIFT & 3
    is_sample = at(Launch, at(Block, thread.block).launch).is_sample
    # Most reads of a whole launch need nothing but their bounds checked.
    if not (code & _UNUSUAL | address & size - 1 | is_sample) and space != SHARED:
        host = (
            _plain_local(thread, address, size)
            if space == LOCAL
            else _plain_input(thread, address, origin, size)
        )
        if host:
            thread.marks = 0
            return host
    return load_in_full(thread, address, origin, code)


def load_in_full(thread: Thread, address: int, origin: int, code: int) -> int:
    address = _generic(address, code)
    space = _space(address, code)
    is_sure = _is_sure(thread, code)
    thread.origins = 0
    if space == LOCAL:
        host = _local(thread, address, code)
        if not host:
            return _spare(thread)
        block = at(Block, thread.block)
        length = at(Launch, block.launch).local_bytes
        thread.marks = _element_marks(host + length, code)
        if code & UNKNOWN or (block.doubts & MAY_WRITE_LOCAL and not code & IS_ARGUMENT):
            thread.marks = _EACH_BYTE
        elif is_sure and not code & IS_ARGUMENT:
            thread.marks |= fresh_marks(thread, host, code)
        if code & WANTS_ORIGIN:
            thread.origins = peek(host + 2 * length, 4) | peek(host + 2 * length + 8, 4) << 32
        return host
    region = _resolve(thread, address, origin, code, space)
    if not address_of(region):
        count_unplaced(thread, origin, code, 0)
        return _spare(thread)
    _signal(thread, code, space)
    if region.is_watched and is_sure:
        watch_read(thread, region, address, code)
    if space == SHARED:
        return _read_shared(thread, region, address, code, is_sure)
    region.bytes_read += (code >> SIZE_SHIFT & 255) * thread.weight
    host = _read_global(thread, region, address, code, is_sure)
    _poll(thread, host, code)
    if code & WANTS_ORIGIN and not thread.origins:
        thread.origins = _loose_origin(thread, peek(host, 8))
    return host


def _changed(host: int, size: int, low: int, high: int) -> int:
    """A bit for each byte that a store changes, taking each half of 16 bytes as a whole."""
    changed = 0xFF if (_get(host, size) ^ low) << 64 - 8 * min(size, 8) else 0
    return changed | 0xFF00 if size == 16 and peek(host + 8, 8) != high else changed


def _store_local(
    thread: Thread, address: int, code: int, low: int, high: int, marks: int, origins: int
) -> None:
    if code & UNKNOWN:
        doubt(thread, MAY_WRITE_LOCAL)
    host = _local(thread, address, code)
    if host:
        size = code >> SIZE_SHIFT & 255
        length = at(Launch, at(Block, thread.block).launch).local_bytes
        _put(host, size, low, high)
        _mark_elements(host + length, code, marks | (_EACH_BYTE if thread.until else 0))
        _put((host & -8) + 2 * length, max(size, 8), origins, origins >> 32)


def _writable(thread: Thread, address: int, origin: int, code: int, space: int) -> Region:
    if code & UNKNOWN:
        doubt(thread, MAY_WRITE_SHARED if space == SHARED else MAY_WRITE_GLOBAL)
    region = _resolve(thread, address, origin, code, space)
    if not address_of(region):
        count_unplaced(thread, origin, code, 1)
    elif region.is_read_only:
        refuse(thread, OUT_OF_BOUNDS, code, region.origin & ORIGIN_INDEX, address, space)
        return at(Region, 0)
    else:
        _signal(thread, code, space)
    return region


def store(
    thread: Thread,
    address: int,
    origin: int,
    code: int,
    low: int,
    high: int,
    marks: int,
    origins: int,
) -> None:
    address = _generic(address, code)
    space = _space(address, code)
    is_sure = _is_sure(thread, code)
    if space == LOCAL:
        _store_local(thread, address, code, low, high, marks, origins)
        return
    region = _writable(thread, address, origin, code, space)
    if not address_of(region):
        return
    block = at(Block, thread.block)
    size = code >> SIZE_SHIFT & 255
    changed = -1
    if space == SHARED:
        host = block.shared + address - SHARED_WINDOW
        host_marks = block.shared_marks + address - SHARED_WINDOW
        if peek(host_marks, 1):
            changed = _changed(host, size, low, high)
        _put(host, size, low, high)
        _mark_elements(host_marks, code, marks | WRITTEN * _EACH_BYTE)
    else:
        if marks:
            use(thread, _folded(marks))
        region.bytes_written += size * thread.weight
        if region.host and not at(Launch, block.launch).is_sample:
            offset = address - region.address
            if not region.unwritten or not peek(region.unwritten + offset, 1):
                changed = _changed(region.host + offset, size, low, high)
            _put(region.host + offset, size, low, high)
            if region.unwritten:
                _put(region.unwritten + offset, size, 0, 0)
    if region.is_watched and is_sure:
        watch_write(thread, region, address, code, changed, low + high * _MIXER)


def update(thread: Thread, address: int, origin: int, code: int, marks: int) -> int:
    """Where to do an atomic operation whose operands have these marks."""
    address = _generic(address, code)
    space = _space(address, code)
    is_sure = _is_sure(thread, code)
    if space == LOCAL:
        refuse(thread, OUT_OF_BOUNDS, code, 0, address - LOCAL_WINDOW, LOCAL)
        return _spare(thread)
    region = _writable(thread, address, origin, code, space)
    if not address_of(region):
        return _spare(thread)
    block = at(Block, thread.block)
    size = code >> SIZE_SHIFT & 255
    if is_sure and region.is_watched:
        watch_write(thread, region, address, code, -1, block.steps * _MIXER + thread.fuel)
    if space == SHARED:
        host = _read_shared(thread, region, address, code, is_sure)
        if not code & REPLACES:
            use(thread, thread.marks & UNWRITTEN_READS)
        marks |= thread.marks & UNKNOWN
        _mark_elements(block.shared_marks + address - SHARED_WINDOW, code, marks | WRITTEN)
        return host
    host = _read_global(thread, region, address, code, is_sure)
    _poll(thread, host, code)
    use(thread, marks if code & REPLACES else marks | thread.marks & 255)
    region.bytes_read += size * thread.weight
    region.bytes_written += size * thread.weight
    if at(Launch, block.launch).is_sample or not region.host:
        return _spare(thread)
    if region.unwritten:
        _put(region.unwritten + address - region.address, size, 0, 0)
    return host


def enter(thread: Thread, frame_end: int, start: int, end: int) -> bool:
    """Claim a call's frame, and its local variables from `start` to `end`, if there is room."""
    launch = at(Launch, at(Block, thread.block).launch)
    if frame_end > thread.frames + launch.frame_bytes or end > launch.local_bytes:
        return False
    thread.local_top = end
    for part in range(3 if end > start else 0):
        fill(
            thread.local + part * launch.local_bytes + start, FRESH if part == 1 else 0, end - start
        )
    return True


def pass_value(thread: Thread, destination: int, source: int, size: int) -> None:
    """Copy an argument or a result between frames, with its marks and origins."""
    length = at(Launch, at(Block, thread.block).launch).local_bytes
    if max(destination, source) + size <= length:
        for part in range(3):
            start = thread.local + part * length
            copy(start + destination, start + source, size)
