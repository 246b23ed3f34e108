import matplotlib
from hypothesis import HealthCheck, settings

matplotlib.use("agg")

# Seeded and quick. There is no deadline, because the first example may have to compile.
settings.register_profile(
    "mercer",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("mercer")
