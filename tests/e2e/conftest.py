import pytest

from tests.e2e.release import describe, install


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    given = pytestconfig.pluginmanager.get_plugin("given-cluster")
    if not given:
        pytest.fail("These tests need a cluster. Run them with `make test-e2e`.", pytrace=False)
    return given.cluster


@pytest.fixture(scope="session")
def release(cluster):
    return install(cluster)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (given := item.config.pluginmanager.get_plugin("given-cluster")):
        report.sections.append(("cluster", describe(given.cluster)))
    return report
