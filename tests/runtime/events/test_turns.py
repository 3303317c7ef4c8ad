import os
import threading
import time

from edgecap.runtime.events.turns import Turns


def test_turns_come_in_the_order_in_which_they_were_asked_for():
    turns, order = Turns(), []

    def camera(number):
        with turns.take():
            order.append(number)

    threads = [threading.Thread(target=camera, args=[number]) for number in range(6)]
    with turns.take():
        for waiting, thread in enumerate(threads, 2):
            thread.start()
            while len(turns._queues[os.getpid()][1]) < waiting:
                time.sleep(0.001)
    camera("again")  # whoever has just had a turn goes to the back
    for thread in threads:
        thread.join()
    assert order == [*range(6), "again"]
