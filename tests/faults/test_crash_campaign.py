from tests.faults.crash_campaign import run_campaign
from tests.faults.crash_helpers import WAYS


def test_random_kills_under_load_lose_nothing(way, project, pytestconfig):
    total, seed = (int(pytestconfig.getini(name)) for name in ("crash_kills", "crash_seed"))
    kills = -(-total // len(WAYS))
    changes = run_campaign(way, project, kills=kills, kills_per_mark=min(5, -(-kills // 2)), seed=seed)
    assert changes > kills
    print(f"\n{way.name}: {kills} kills during {changes} changes; every rollback was exact")
