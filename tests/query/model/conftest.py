import pytest

pytest.register_assert_rewrite("tests.query.model.state", "tests.query.model.selecting")
pytest.register_assert_rewrite("tests.query.model.writing", "tests.query.model.copying")
