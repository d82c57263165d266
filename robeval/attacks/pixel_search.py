def search_pixels(probe, level):
    pass
