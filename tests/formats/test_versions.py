from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pinfold.errors import InvalidInputError
from pinfold.formats.versions import is_prerelease, matcher, version_key

ASCENDING = [
    *("build-9", "build-10", "nightly", "0.9.0", "1.0.0-2", "1.0.0-alpha", "1.0.0-alpha.2"),
    *("1.0.0-alpha.10", "1.0.0rc1", "1.0", "1.0.0", "1.0.0+build", "1.0.0.1", "1.9.0", "1.10.0"),
    *("v2", "2.1", "2.1.5", "2.10.0", "3.0.0-rc.1", "3.9", "3.83", "2024-11-05"),
]


def test_versions_order_as_people_mean_them():
    assert all(version_key(low) < version_key(high) for low, high in pairwise(ASCENDING))


@pytest.mark.parametrize("version", ["1.0.0-rc.1", "1.0.0rc1", "2.0b1", "1.0.dev3", "1.0 beta"])
def test_pre_releases_are_known_in_their_usual_spellings(version):
    assert is_prerelease(version)


@pytest.mark.parametrize("version", ["1.0.0+a-b", "2024-11-05", "3f2a1bc", "nightly", "v2"])
def test_builds_dates_and_hashes_are_not_pre_releases(version):
    assert not is_prerelease(version)


@pytest.mark.parametrize(
    ("spec", "matched"),
    [
        ("2", "v2 2.1 2.1.5 2.10.0"),
        ("2.1", "2.1 2.1.5"),
        ("2.1.x", "2.1 2.1.5"),
        ("2.1.0", "2.1"),
        ("==2.1", "2.1"),
        (">=2.1,<3", "2.1 2.1.5 2.10.0"),
        (">= 2.1 < 4 != 2.1.5", "2.1 2.10.0 3.9 3.83"),
        ("<1", "0.9.0"),
        ("^2.1.1", "2.1.5 2.10.0"),
        ("~2.1.1", "2.1.5"),
        ("^0.8", ""),
        ("3.0.0-rc.1", "3.0.0-rc.1"),
        (">=3.0.0-rc.0,<3.10", "3.0.0-rc.1 3.9"),
        ("1.0.0+build", "1.0.0+build"),
        ("nightly", "nightly"),
    ],
)
def test_a_range_matches_what_it_says(spec, matched):
    assert list(filter(matcher(spec), ASCENDING)) == matched.split()


def test_no_range_matches_all_but_pre_releases():
    assert [v for v in ASCENDING if not matcher(None)(v)] == list(filter(is_prerelease, ASCENDING))


@pytest.mark.parametrize("spec", [">=", ">=banana", "=>2", "2,>=", "~=2.1", 2.1, "1" * 5_000])
def test_a_malformed_range_is_refused(spec):
    with pytest.raises(InvalidInputError, match="not a version range"):
        matcher(spec)


@given(st.lists(st.text("0129.-+vrcab ٣²", min_size=1, max_size=8), unique=True))
def test_the_order_is_total_and_each_version_can_be_asked_for(versions):
    assert len(set(map(version_key, versions))) == len(sorted(versions, key=version_key))
    assert all(matcher(version)(version) for version in versions if version.strip())
