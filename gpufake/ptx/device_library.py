"""Functions that CUDA's linker would supply, in PTX."""

from __future__ import annotations

from gpufake.ptx.declarations import Source, parse

_GRID = """
.func (.param .b64 handle) cudaCGGetIntrinsicHandle(.param .b32 scope) {
    .reg .b32 low, high; .reg .b64 both;
    mov.u32 low, %envreg2; mov.u32 high, %envreg1; mov.b64 both, {low, high};
    st.param.b64 [handle], both;
}
.func (.param .b32 status) cudaCGSynchronize(.param .b64 handle, .param .b32 flags) {
    .reg .b32 %r<6>; .reg .b64 workspace; .reg .pred %p<2>;
    ld.param.b64 workspace, [handle];
    setp.eq.u64 %p0, workspace, 0;
    @%p0 trap;
    barrier.sync 0;
    or.b32 %r0, %tid.x, %tid.y; or.b32 %r0, %r0, %tid.z;
    setp.ne.u32 %p0, %r0, 0;
    @%p0 bra done;
    mul.lo.u32 %r1, %nctaid.x, %nctaid.y; mul.lo.u32 %r1, %r1, %nctaid.z;
    atom.acq_rel.global.add.u32 %r2, [workspace+4], 1;
    div.u32 %r2, %r2, %r1; mad.lo.u32 %r2, %r2, %r1, %r1;
wait:
    ld.acquire.global.u32 %r3, [workspace+4];
    setp.lt.u32 %p1, %r3, %r2;
    @%p1 bra wait;
done:
    barrier.sync 0;
    st.param.b32 [status], 0;
}
"""


# A piece is a power of two, with its size's exponent in a header of 16 bytes. The heap starts with
# the bytes in use, then the first free piece of each size. No thread pauses inside these functions.
_HEAP = """
.global .align 16 .b8 __device_heap[8388864];
.func (.param .b64 pointer) malloc(.param .b64 size) {
    .reg .b64 wanted, heap, list, piece; .reg .b32 order, start, next, bytes; .reg .pred %p;
    st.param.b64 [pointer], 0;
    ld.param.b64 wanted, [size];
    setp.gt.u64 %p, wanted, 8388592;
    @%p ret;
    add.u64 wanted, wanted, 15; bfind.u64 order, wanted; add.u32 order, order, 1;
    mov.u64 heap, __device_heap; mad.wide.u32 list, order, 4, heap;
    atom.global.exch.b32 start, [list], 0;
    setp.ne.u32 %p, start, 0;
    @%p bra found;
    shl.b32 bytes, 1, order;
    atom.global.add.u32 start, [heap], bytes;
    add.u32 next, start, bytes; add.u32 start, start, 256;
    setp.le.u32 %p, next, 8388608;
    @%p bra found;
    neg.s32 bytes, bytes; red.global.add.u32 [heap], bytes;
    ret;
found:
    mad.wide.u32 piece, start, 1, heap;
    atom.global.exch.b32 next, [piece+4], 0;
    atom.global.exch.b32 next, [list], next;
    atom.global.exch.b32 next, [piece], order;
    add.u64 piece, piece, 16;
    st.param.b64 [pointer], piece;
}
.func free(.param .b64 pointer) {
    .reg .b64 heap, list, piece; .reg .b32 order, start, next; .reg .pred %p;
    ld.param.b64 piece, [pointer];
    setp.eq.u64 %p, piece, 0;
    @%p ret;
    mov.u64 heap, __device_heap; sub.u64 piece, piece, heap; cvt.u32.u64 start, piece;
    sub.u32 start, start, 16; mad.wide.u32 piece, start, 1, heap;
    atom.global.or.b32 order, [piece], 0;
    mad.wide.u32 list, order, 4, heap;
    atom.global.exch.b32 next, [list], start;
    atom.global.exch.b32 next, [piece+4], next;
}
"""


def link(source: Source) -> None:
    """Give bodies to the functions that a module only declares."""
    missing = {name for name, function in source.functions.items() if function.body is None}
    for library in map(parse, (_GRID, _HEAP) if missing else ()):
        if wanted := missing & library.functions.keys():
            source.functions |= {name: library.functions[name] for name in sorted(wanted)}
            source.variables |= library.variables
