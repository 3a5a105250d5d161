"""Making a small load use all of its connections, as a large one would."""

import threading

from ybload.loader.workers.threads import ThreadWorkers


def share_rows(patch=setattr):
    """Let no connection send a row before each has joined and has taken a chunk.

    The load needs enough chunks for that: many files, and a small `feed.tasks.BATCH_BYTES`.
    """
    start_followers, follow, chunks = (
        ThreadWorkers.start_followers,
        ThreadWorkers._follow,
        ThreadWorkers._chunks,
    )

    def counted_start(workers, *arguments):
        workers.awaited = threading.Semaphore(0)
        workers.all_served = threading.Event()

        def watch():
            for _ in range(workers.parallelism.connections):
                workers.awaited.acquire()
            workers.all_served.set()

        threading.Thread(target=watch, daemon=True).start()
        start_followers(workers, *arguments)

    def counted_follow(workers, *arguments):
        follow(workers, *arguments)
        if threading.current_thread() not in workers._joined:
            workers.awaited.release()

    def patient_chunks(workers):
        made = chunks(workers)
        try:
            first = next(made, None)
            if hasattr(workers, "awaited"):
                workers.awaited.release()
                while not workers.all_served.wait(0.01):
                    workers._cancel_token.check()
            if first is not None:
                yield first
                yield from made
        finally:
            made.close()

    patch(ThreadWorkers, "start_followers", counted_start)
    patch(ThreadWorkers, "_follow", counted_follow)
    patch(ThreadWorkers, "_chunks", patient_chunks)


def record_writers(db, table="t"):
    """Add a column that says which connection inserted each row. Unlike xmin, it is blind to savepoints."""
    db.run(
        f"ALTER TABLE {table} ADD writer int8; ALTER TABLE {table} ALTER writer SET DEFAULT txid_current()"
    )


def writers(db, table="t"):
    return db.value(f"SELECT count(DISTINCT writer) FROM {table}")
