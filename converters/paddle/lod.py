"""Which values have the LoD of which input."""


class Lods:
    pass
