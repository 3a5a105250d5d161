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

    def counted_recruit(crew, *arguments):
        crew.awaited = threading.Semaphore(0)
        crew.all_served = threading.Event()

        def watch():
            for _ in range(crew._lanes):
                crew.awaited.acquire()
            crew.all_served.set()

        threading.Thread(target=watch, daemon=True).start()
        start_followers(crew, *arguments)

    def counted_follow(crew, *arguments):
        follow(crew, *arguments)
        if threading.current_thread() not in crew._inside:
            crew.awaited.release()

    def patient_chunks(crew):
        made = chunks(crew)
        try:
            first = next(made, None)
            if hasattr(crew, "awaited"):
                crew.awaited.release()
                while not crew.all_served.wait(0.01):
                    crew._stop.check()
            if first is not None:
                yield first
                yield from made
        finally:
            made.close()

    patch(ThreadWorkers, "start_followers", counted_recruit)
    patch(ThreadWorkers, "_follow", counted_follow)
    patch(ThreadWorkers, "_chunks", patient_chunks)


def record_writers(db, table="t"):
    """Add a column that says which connection inserted each row. Unlike xmin, it is blind to savepoints."""
    db.run(
        f"ALTER TABLE {table} ADD writer int8; ALTER TABLE {table} ALTER writer SET DEFAULT txid_current()"
    )


def writers(db, table="t"):
    return db.value(f"SELECT count(DISTINCT writer) FROM {table}")
