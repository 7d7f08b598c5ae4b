def tasks():
    while True:
        yield from (7, "abc")
