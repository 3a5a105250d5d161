"""Calendar constants, for Arrow's counts since 1970 and PostgreSQL's since 2000."""

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
"""By the unit of an Arrow time type."""
SECOND_MICROS = TICKS_PER_SECOND["us"]
DAY_SECONDS = 86_400
DAY_MICROS = DAY_SECONDS * SECOND_MICROS
DAYS_1970_TO_2000 = 10_957
JULIAN_DAY_OF_1970 = 2_440_588
FIRST_DAY = -JULIAN_DAY_OF_1970
"""The earliest day that PostgreSQL stores, in days since 1970."""
CYCLE_DAYS, CYCLE_YEARS = 146_097, 400
"""The Gregorian calendar repeats after this long, weekdays included."""
