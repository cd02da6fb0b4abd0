"""Runs all of scikit-learn's own checks on the two estimators, and exits with 1 if any fails.

python -m experiments.estimator_checks
"""

import sys
from collections import Counter

from sklearn.utils.estimator_checks import check_estimator

from wildtab_jax.estimators import WildTabClassifier, WildTabRegressor


def main() -> int:
    failures = 0
    for estimator in (WildTabRegressor(), WildTabClassifier()):
        results = check_estimator(estimator, on_skip=None, on_fail=None)
        tally = Counter(each["status"] for each in results)
        print(f"{estimator}: {', '.join(f'{count} {status}' for status, count in tally.items())}")
        for each in results:
            if each["status"] != "passed":
                print(f"  {each['check_name']} {each['status']}: {each['exception']!r}")
        failures += tally["failed"]
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
