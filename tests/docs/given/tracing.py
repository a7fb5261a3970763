class Trainer:
    pass


class Mesh:
    pass
