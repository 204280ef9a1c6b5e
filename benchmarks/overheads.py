def measure(home):
    return []
