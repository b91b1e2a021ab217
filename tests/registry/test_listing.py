import pytest


def names(tenant, path="/v1/entries", **query):
    return [entry["name"] for entry in tenant.admin.get(path, **query)["items"]]


@pytest.mark.parametrize("order", ["oldest", "newest"])
def test_pages_neither_skip_nor_repeat_while_entries_arrive_and_leave(tenant, order):
    made = {name: tenant.add_route(name) for name in "mnopqrs"}
    seen, query = [], {"limit": 2, "state": "pending", "order": order}
    for round_ in range(20):
        page = tenant.admin.get("/v1/routes", **query)
        seen += [entry["name"] for entry in page["items"]]
        if not page["next"]:
            break
        query["cursor"] = page["next"]
        tenant.approve(page["items"][0])
        tenant.add_route(f"a{round_}")

    assert len(seen) == len(set(seen))
    assert set(made) <= set(seen)


def test_filters_by_kind_state_name_and_label(tenant):
    tenant.approve(tenant.add_route("eu", labels={"region": "eu", "app.tier": "a=b"}))
    tenant.add_route("us", labels={"region": "us"})
    tenant.publish("eu")

    assert names(tenant, "/v1/routes") == ["eu", "us"]
    assert names(tenant, kind="agent") == ["eu"]
    assert names(tenant, state="pending") == ["us", "eu"]
    assert names(tenant, name="eu") == ["eu", "eu"]
    assert names(tenant, label=["region=eu", "app.tier=a=b"]) == ["eu"]
    assert names(tenant, label=["region=us", "app.tier=a=b"]) == []


def test_words_are_found_in_names_descriptions_skills_and_tools(tenant):
    skill = {"id": "fx", "name": "Convert", "description": "Exchanges 100% of it", "tags": ["Geld"]}
    tenant.publish("Straße", description="Plans trips.", skills=[skill])
    tenant.add_route(tools=["cancel_booking"])

    for words in ("STRASSE", "trips exchanges", "geld", "100%"):
        assert names(tenant, q=words) == ["Straße"]
    assert names(tenant, q="cancels") == ["bookings"]
    for words in ("trips cancels", "_x", "t%s"):
        assert names(tenant, q=words) == []


@pytest.mark.parametrize(
    "query",
    [
        {"limit": 0},
        {"limit": 1001},
        {"cursor": "x"},
        {"state": "gone"},
        {"label": '"=1'},
        {"stat": "x"},
    ],
)
def test_a_wrong_query_is_refused_by_name(tenant, query):
    assert next(iter(query)) in tenant.admin.get("/v1/entries", status=400, **query)["detail"]
