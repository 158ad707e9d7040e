"""Writes the made-up tables here: a grocer whose customers leave after late deliveries."""

from pathlib import Path

import numpy as np

FOLDER, START, DAYS = Path(__file__).parent, np.datetime64("2023-01-01"), 730
PLANS = {"weekly": 8, "fortnightly": 15, "casual": 24}  # The mean days between orders.
COURIERS = {"bike": 0.05, "post": 0.3, "van": 0.12}  # The chance of being late.


def main() -> None:
    rng = np.random.default_rng(0)
    customers, orders = [], []
    for number, day in enumerate(np.sort(rng.integers(DAYS - 30, size=360))):
        name, plan = f"C{number + 1:03}", str(rng.choice(list(PLANS)))
        customers.append(f"{name},{START + day},{plan}")
        while day < DAYS:
            courier = str(rng.choice(list(COURIERS)))
            late = rng.integers(1, 6) * (rng.random() < COURIERS[courier])
            orders.append(f"{START + day},{name},{courier},{rng.integers(15, 90)},{late}")
            if rng.random() < 0.02 + 0.16 * late:
                break
            day += 1 + int(rng.gamma(4, PLANS[plan] / 4))
    for file, lines in {
        "customers.csv": ["id,joined,plan", *customers],
        "orders.csv": ["date,customer,courier,total,days_late", *sorted(orders)],
    }.items():
        (FOLDER / file).write_text("\n".join([*lines, ""]))


if __name__ == "__main__":
    main()
