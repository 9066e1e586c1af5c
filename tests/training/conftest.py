import pytest

import dermcil
import layouts


@pytest.fixture(scope="session")
def ham(tmp_path_factory):
    """The manifest of generated images in HAM10000's layout. Each class has its own color."""
    directory = tmp_path_factory.mktemp("ham")
    layouts.write_ham(directory / "images", lesions=14)
    dermcil.prepare("ham", directory / "images", directory / "ham.csv")
    return directory / "ham.csv"


@pytest.fixture(scope="session")
def checkpoint(ham):
    dermcil.pretrain(ham, ham.with_name("own.safetensors"), epochs=2, image_size=32, batch_size=32)
    return ham.with_name("own.safetensors")
