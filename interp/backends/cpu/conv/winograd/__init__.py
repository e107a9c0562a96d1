"""Convolutions with fewer multiplications, by Winograd's minimal filtering.

The outputs of a patch share their intermediate values, so each carries rounding noise in proportion
to the whole patch, and to inputs that its window does not hold. It is kept only where that noise is
of the size of its own window's, and otherwise it is summed directly.

- A patch's energy is the sum of its squares, with each channel counted by the size of its weights.
  The patch is unsafe if a window has far less than its share: it is blank, or beside an outlier.
  So it is if a few spikes hold nearly all of the energy, if that is not finite or underflows, or if
  all inputs are multiples of 2⁻⁸, as masks and whole numbers are.
- In a safe patch, an output must reach a floor, which is a small part of the size that the energy
  and the filter lead one to expect. So noise never decides its sign, or stands in for a 0.
- Weights that can give exact sums, or that mostly ignore a part of their window, are never used.
"""
