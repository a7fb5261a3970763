"""`cupy.linalg._util`, as far as programs and the wheel's modules use it."""

from gpufake.cupy.linalg._library import identities, identities_like

stacked_identity, stacked_identity_like = identities, identities_like
