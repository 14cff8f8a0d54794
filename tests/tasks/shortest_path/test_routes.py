"""Routes on a user's graph, against networkx."""

from itertools import pairwise
from pathlib import Path

import networkx
import numpy as np
import pandas as pd
import pytest
import torch
from diffopt.tasks.cli import main
from diffopt.tasks.shortest_path import RouteChoice, RouteData

TASK = ["--config=routes", "--data.graph=roads.csv"]
SHORTEST = ["--model.baseline=counts", "--model.count_power=0"]


@pytest.fixture(autouse=True)
def town(isolated):
    """Generated: a grid of streets, on which drivers count a cobbled one three times its length, and 150 trips."""
    chance = np.random.default_rng(0)
    graph = networkx.relabel_nodes(networkx.grid_2d_graph(4, 4), lambda node: "st {}-{}".format(*node)).to_directed()
    for number, (_, _, edge) in enumerate(graph.edges(data=True)):
        edge |= {"link": number, "length": chance.uniform(50, 99), "surface": chance.choice(["tar", "cobbles"])}
    networkx.to_pandas_edgelist(graph).to_csv("roads.csv", index=False)

    def felt(tail, head, edge):
        return edge["length"] * (3 if edge["surface"] == "cobbles" else 1)

    routes = [networkx.shortest_path(graph, *chance.choice(graph, 2, replace=False), felt) for _ in range(150)]
    pd.DataFrame({"trip": range(150), "route": map(" > ".join, routes)}).to_csv("trips.csv", index=False)
    return graph, routes


def test_the_drivers_costs_are_learned_and_the_model_needs_no_graph_file(town, fit_on, predicted, last_score):
    checkpoint = fit_on("trips.csv", *TASK, "--data.ignore=link", "--trainer.max_epochs=1")
    assert last_score("edge_f1") > 0.9
    Path("roads.csv").unlink()
    pd.DataFrame([(each[0], each[-1]) for each in town[1]], columns=["origin", "destination"]).to_csv("new.csv")
    output = predicted(checkpoint, "new.csv")
    assert (output["predicted_route"] == [*map(" > ".join, town[1])]).mean() > 0.9


def test_without_training_the_route_is_the_shortest(town, fit_on, predicted):
    expected = [networkx.shortest_path(town[0], each[0], each[-1], "length") for each in town[1]]
    output = predicted(fit_on("trips.csv", *TASK, *SHORTEST), "trips.csv")
    assert output["predicted_route"].tolist() == [*map(" > ".join, expected)]
    assert np.mean([each == taken for each, taken in zip(expected, town[1], strict=True)]) < 0.8


def test_counts_come_from_the_training_routes_alone(fit_on):
    fit_on("trips.csv", *TASK, "--model.baseline=counts")
    train = RouteData(file="trips.csv", graph="roads.csv").splits.train[1]
    assert RouteChoice.load_from_checkpoint("model.ckpt").network.counts.sum() == (train > 0).sum()


def test_similar_trips_weigh_the_training_routes_by_the_distance_of_their_ends(fit_on):
    fit_on("trips.csv", *TASK, "--model.baseline=similar-trips")
    task = RouteChoice.load_from_checkpoint("model.ckpt")
    (ends, arcs), (new, _), _, schema = RouteData(file="trips.csv", graph="roads.csv").splits
    roads = networkx.MultiGraph()
    roads.add_weighted_edges_from(zip(schema["tails"], schema["heads"], schema["lengths"], strict=True))
    far = torch.tensor(networkx.floyd_warshall_numpy(roads, range(16)))
    weights = ((far[new[0, 0], ends[:, 0]] + far[new[0, 1], ends[:, 1]]) / -task.reach).softmax(0)
    expected = [weights[(arcs == arc + 1).any(1)].sum() for arc in range(len(schema["tails"]))]
    torch.testing.assert_close(task.network.trips.shares(new)[0], torch.stack(expected))


def test_the_steps_from_each_node_have_probabilities_that_sum_to_one():
    task, splits = RouteChoice(baseline="next-step"), RouteData(file="trips.csv", graph="roads.csv").splits
    task.adopt(splits.schema)
    chances = (-task.costs(splits.train[0][:5])).exp()
    torch.testing.assert_close(torch.zeros(5, 16).index_add(1, task.network.tails, chances), torch.ones(5, 16))


@pytest.mark.parametrize("separator", [" ", "_", ", "])
def test_routes_by_edges_may_pass_a_node_twice(separator, town):
    loop = ["st 1-0", "st 1-1", "st 1-2", "st 2-2", "st 2-1", "st 1-1", "st 0-1"]
    links = [[town[0].edges[pair]["link"] for pair in pairwise(each)] for each in [loop, *town[1]] if len(each) > 2]
    routes = [separator.join(map(str, each)) for each in links]
    pd.DataFrame({"trip": range(len(links)), "route": routes}).to_csv("trips.csv", index=False)
    *splits, schema = RouteData(file="trips.csv", graph="roads.csv", edge_id="link").splits
    read = [
        [first, *(schema["heads"][arc - 1] for arc in own if arc)]
        for ends, arcs in splits
        for first, own in zip(ends[:, 0].tolist(), arcs.tolist(), strict=True)
    ]
    assert sorted(read) == sorted(links)


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ("st 0-0 > st 1-1", "the route is no path, as node st 0-0 does not lead to st 1-1"),
        ("st 0-0 > st 0-1 > st 0-0", "the route is no path, as it has node st 0-0 twice"),
        ("st 0-0 > st 9-9", "the graph has no node st 9-9"),
        ("st 0-0", "the route 'st 0-0' must list two nodes"),
    ],
)
def test_a_route_that_is_no_path_is_refused_with_its_line(route, message, capsys):
    trips = pd.read_csv("trips.csv")
    trips.assign(route=trips["route"].mask(trips.index == 40, route)).to_csv("trips.csv", index=False)
    assert main(["fit", *TASK, "--data.file=trips.csv"]) == 2
    assert f"trips.csv, line 42: {message}" in capsys.readouterr().err


def test_edges_that_are_listed_once_may_go_both_ways(town):
    networkx.to_pandas_edgelist(town[0].to_undirected()).to_csv("roads.csv", index=False)
    with pytest.raises(ValueError, match=r"set data\.two_way"):
        RouteData(file="trips.csv", graph="roads.csv").load()
    assert len(RouteData(file="trips.csv", graph="roads.csv", two_way=True).splits.schema["tails"]) == 48


def test_shanghai_has_its_turns_and_the_same_test_for_any_size(real_data):
    few, many = (RouteData(sizes=(size, 10, 50)).splits for size in (10, 100))
    assert (len(few.schema["stops"]), len(few.schema["tails"])) == (714, 1737)
    assert few.test[1].equal(many.test[1])
