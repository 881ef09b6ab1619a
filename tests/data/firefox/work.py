import threading
import time


def spin(n):
    s = 0
    for i in range(n):
        s += i * i
    return s


def main():
    t = threading.Thread(target=time.sleep, args=(0.2,))
    t.start()
    spin(3_000_000)
    t.join()


main()
