def race(probe, level):
    pass
