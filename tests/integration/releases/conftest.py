import pytest

from tandem.sandbox import tools
from tests.integration.releases.installed import RELEASES, install, run


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    return install(RELEASES[request.param])


@pytest.fixture(scope="module")
def examples(release, tmp_path_factory):
    """The release's manifests as files, with its Kustomize overlays built."""
    folder, files = tmp_path_factory.mktemp("examples"), sorted(release.source.glob("examples/*.yaml"))
    for overlay in sorted(release.source.glob("examples/**/kustomization.yaml")):
        files.append(folder / f"{overlay.parent.name}.yaml")
        files[-1].write_text(run(tools.kubernetes() / "kubectl", "kustomize", overlay.parent))
    assert {file.parent for file in files} == {folder, release.source / "examples"}
    return [*files, *sorted(release.source.glob("operator/tandem/sandbox/example*.yaml"))]
