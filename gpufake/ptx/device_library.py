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


def link(source: Source) -> None:
    """Give bodies to the functions that a module only declares."""
    missing = {name for name, function in source.functions.items() if function.body is None}
    if missing:
        source.functions |= {
            name: each for name, each in parse(_GRID).functions.items() if name in missing
        }
