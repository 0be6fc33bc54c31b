"""fastnn as a user gets it: `n_threads` and `dtype` keep their defaults."""

import fastnn
from contenders.estimators import Estimators

TASKS = Estimators(fastnn, fastnn)
