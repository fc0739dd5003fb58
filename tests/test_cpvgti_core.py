"""The mathematics of CPvGTI, each stage against an independent implementation."""

import networkx as nx
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.signal import find_peaks
from scipy.special import softmax
from scipy.stats import kstest, multivariate_normal, ttest_1samp
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from cellorbit._core.blocks import Rows
from cellorbit._core.cpvgti import (
    fates,
    genes,
    geometry,
    graph,
    landscape,
    populations,
    space,
    velocity,
)
from cellorbit._core.cpvgti.pseudotime import Curve


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def cloud(rng, n_populations=25):
    state = rng.normal(size=(600, 3)) * [2, 1, 0.5]
    mixture = populations.cluster(state, n_populations, rng)
    return state, populations.split(state, mixture, n_populations, rng)


@pytest.mark.parametrize("embedded", [False, True])
def test_embedded_velocity_is_the_derivative_of_the_embedded_state(rng, embedded, monkeypatch):
    monkeypatch.setattr(space, "pooled", lambda state, reference: state)
    state = rng.gamma(2, 2, (100, 15)) + 0.5
    arrows, step = rng.normal(size=state.shape), 0.01
    both = np.vstack([state - step * arrows, state + step * arrows])
    layers = space.Layers(
        Rows(both).logged(),
        smoothed=True,
        velocity=Rows(np.vstack([arrows, arrows])),
        velocity_genes=np.ones(15, bool),
        embedding=np.log1p(both) @ rng.normal(size=(15, 4)) / 4 if embedded else None,
    )
    cells, sketch = space.embed(layers, np.arange(200))
    found = sketch.motion.velocity[np.argsort(np.argsort(cells.state[:, 0], kind="stable"))]
    slope = (cells.state[100:] - cells.state[:100]) / (2 * step)
    np.testing.assert_allclose((found[100:] + found[:100]) / 2, slope, atol=2e-3)


def test_sketch_is_bounded_keeps_rare_and_named_cells_and_weighs_them(rng):
    state = rng.normal(size=(60_000, 5))
    state[:30] += 12
    named = np.arange(len(state)) == 77
    chosen, weights = space.sketch(state, np.ones(len(state), bool), (named,), rng)
    assert len(set(chosen)) == space.SKETCH_CELLS
    assert np.isin(np.arange(30), chosen).mean() > 0.7
    assert 77 in chosen
    assert weights.sum() == pytest.approx(60_000)
    assert weights[chosen < 30].sum() == pytest.approx(30)


def test_pooling_is_the_mean_of_the_nearest_reference_cells(rng, monkeypatch):
    monkeypatch.setattr(space, "BLOCK_CELLS", 64)
    state, reference = rng.normal(size=(300, 4)), np.arange(0, 300, 3)
    near = np.linalg.norm(state[:, None] - state[reference], axis=2).argsort(axis=1)[:, :5]
    np.testing.assert_allclose(space.pooled(state, reference), state[reference][near].mean(axis=1))


def test_posteriors_are_those_of_the_populations_gaussians(rng):
    state, split = cloud(rng)
    nodes = np.arange(3, 20)
    densities = [
        multivariate_normal(split.centers[node], split.covariances[split.clusters[node]])
        for node in nodes
    ]
    joint = np.column_stack([density.logpdf(state) for density in densities])
    expected = softmax(joint / populations.POSTERIOR_WIDTH + np.log(split.counts[nodes]), axis=1)
    np.testing.assert_allclose(split.posteriors(state, nodes), expected, atol=1e-9)


def test_consensus_is_standard_normal_under_random_signs(rng):
    votes = rng.lognormal(0, 1.5, 300) * rng.choice([-1, 1], (2000, 300))
    assert kstest(genes.consensus(votes), "norm").pvalue > 1e-3


def test_consensus_of_equal_votes_is_the_t_statistic(rng):
    votes = rng.choice([-1.0, 1.0], 200, p=[0.3, 0.7])
    expected = ttest_1samp(votes, 0).statistic * np.sqrt(200 / 199)
    assert genes.consensus(votes) == pytest.approx(expected)


def test_a_path_is_as_weak_as_its_weaker_half(rng):
    expression = np.outer(np.arange(21), rng.normal(size=400))
    speed = np.where(np.arange(21) < 12, 1, -0.1)[:, None] * expression[1]
    field, distance = genes.GeneField(expression, speed), np.ones((21, 21))
    whole, early = (
        genes.Agreement.along(field, distance, (np.arange(n), np.arange(n) + 1)) for n in (20, 10)
    )
    assert whole.whole > 15
    assert early.belief > 0.99
    speed[8:] = -0.1 * expression[1]
    borrowed = genes.Agreement.along(field, distance, (np.arange(20), np.arange(20) + 1))
    assert borrowed.whole > 15
    assert borrowed.belief < 0.01


def test_balancing_gives_the_roots_the_shares_of_the_ends(rng):
    reached, shares = rng.dirichlet(np.ones(4), 2), rng.dirichlet(np.ones(4))
    weighted = reached * fates.balance(reached, shares)
    found = (weighted / weighted.sum(axis=1, keepdims=True)).mean(axis=0)
    np.testing.assert_allclose(found, shares, atol=1e-4)


def test_every_cluster_gets_a_population_and_wide_ones_get_more(rng):
    clusters = np.repeat([0, 1, 2], [300, 300, 6])
    state = rng.normal(size=(606, 2)) * np.array([3, 0.3, 0.01])[clusters, None]
    state[:, 0] += 30 * clusters
    mixture = populations.Mixture(clusters, np.zeros((3, 2, 2)), True)
    split = populations.split(state, mixture, 20, rng)
    wide, tight, rare = (len(set(split.labels[clusters == k])) for k in range(3))
    assert wide > tight >= rare == 1
    distance = np.linalg.norm(state[:, None] - split.centers, axis=2)
    np.testing.assert_array_equal(split.labels, distance.argmin(axis=1))


def test_gaussian_process_matches_scikit_learn(rng):
    centers, counts = rng.uniform(-3, 3, (60, 2)), rng.integers(5, 50, 60)
    truth = np.sin(centers)
    observed = truth + rng.normal(size=(60, 2)) / np.sqrt(counts)[:, None]
    mean = np.average(observed, axis=0, weights=counts)

    def oracle(length, signal, noise):
        kernel = ConstantKernel(signal**2) * RBF(length)
        model = GaussianProcessRegressor(kernel, alpha=noise**2 / counts, optimizer=None)
        return model.fit(centers, observed - mean)

    kernel = velocity.fit_kernel(centers, observed, counts)
    fitted = (kernel.length_scale, kernel.signal_sd, kernel.noise_sd)
    smoothed, variance = velocity.posterior(centers, observed, counts, kernel)
    expected, sd = oracle(*fitted).predict(centers, return_std=True)
    np.testing.assert_allclose(smoothed, mean + expected, atol=1e-8)
    np.testing.assert_allclose(variance, sd[:, 0] ** 2, atol=1e-8)
    assert np.abs(smoothed - truth).mean() < 0.7 * np.abs(observed - truth).mean()
    best = minimize(lambda logs: -oracle(*np.exp(logs)).log_marginal_likelihood_value_, np.zeros(3))
    # The grid costs less than the 95% confidence region of one parameter is wide.
    assert oracle(*fitted).log_marginal_likelihood_value_ > -best.fun - 1.92


def test_expected_direction_is_the_mean_unit_vector_of_the_posterior(rng):
    mean, variance = rng.normal(size=(4, 20)), np.array([0.01, 0.3, 1, 10])
    draws = mean + np.sqrt(variance)[:, None] * rng.normal(size=(5000, 4, 20))
    expected = geometry.unit(draws).mean(axis=0)
    np.testing.assert_allclose(velocity.expected_direction(mean, variance), expected, atol=0.02)


def test_field_test_is_calibrated():
    rng = np.random.default_rng(0)
    state, split = cloud(rng)
    arrows = 2 + rng.standard_t(3, size=(600, 5))
    pvalues = [velocity.field_pvalue(rng.permutation(arrows), split) for _ in range(300)]
    assert kstest(pvalues, "uniform").pvalue > 0.01
    assert velocity.field_pvalue(arrows + np.outer(state[:, 0], [1, -1, 0, 0, 0]), split) < 1e-6


def test_edge_weights_are_equation_28(rng):
    _, split = cloud(rng)
    arrows = rng.normal(size=split.centers.shape)
    built, _ = graph.build_graph(
        split, split.counts > 0, geometry.unit(arrows), graph.Settings(5, 2.5, 0.7)
    )
    steps = {(s, q): split.centers[q] - split.centers[s] for s, q in np.argwhere(built.linked)}
    longest = max(map(np.linalg.norm, steps.values()))
    for (s, q), step in steps.items():
        length = np.linalg.norm(step)
        cosine = step @ arrows[s] / (length * np.linalg.norm(arrows[s]))
        assert built.weight[s, q] == pytest.approx(
            2.5 * (1 - cosine + 0.7 * length / longest) ** 2.5
        )
        between = np.linalg.norm(split.centers - split.centers[s] - step / 2, axis=1)
        assert between.min() >= length / 2 - 1e-9
    assert np.isinf(built.weight[~built.linked]).all()
    assert nx.is_connected(nx.from_numpy_array(built.linked))


def test_shortest_paths_match_dijkstra(rng):
    weight = np.where(rng.random((20, 20)) < 0.2, rng.random((20, 20)), np.inf)
    np.fill_diagonal(weight, np.inf)
    values = rng.normal(size=weight.shape)
    ours = graph.shortest_paths(weight)
    totals = ours.totals(values)
    oracle = nx.from_numpy_array(np.nan_to_num(weight, posinf=0), create_using=nx.DiGraph)
    for start, (costs, routes) in nx.all_pairs_dijkstra(oracle):
        assert np.isfinite(ours.cost[start]).sum() == len(routes)
        for end, route in routes.items():
            assert ours.route(start, end) == route
            assert ours.cost[start, end] == pytest.approx(costs[end])
            assert totals[start, end] == pytest.approx(values[route[:-1], route[1:]].sum())


def test_the_way_from_a_hull_matches_a_constrained_optimiser(rng):
    corners, point = rng.normal(size=(7, 4)), 2 * rng.normal(size=4)
    best = minimize(
        lambda weights: ((weights @ corners - point) ** 2).sum(),
        np.full(7, 1 / 7),
        bounds=[(0, 1)] * 7,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    )
    np.testing.assert_allclose(
        geometry.beyond_hull(point, corners), point - best.x @ corners, atol=1e-4
    )
    np.testing.assert_allclose(geometry.beyond_hull(corners.mean(axis=0), corners), 0, atol=1e-8)


def test_prominences_match_those_of_a_signal(rng):
    height = np.r_[0, rng.uniform(1, 2, 40), 0]
    chain = np.abs(np.subtract.outer(*[np.arange(42)] * 2)) == 1
    peaks, found = find_peaks(height, prominence=0)
    expected = dict(zip(peaks, found["prominences"], strict=True))
    assert landscape.prominences(height, chain) == pytest.approx(expected)


def test_potential_recovers_the_function_behind_a_flow(rng):
    points, height = rng.normal(size=(15, 2)), rng.random(15)
    lengths = np.linalg.norm(points[:, None] - points, axis=2) + np.diag(np.full(15, np.inf))
    found = landscape.potential(lengths, (height - height[:, None]) / lengths)
    np.testing.assert_allclose(found, (height - height.min()) / np.ptp(height), atol=1e-8)


def test_time_on_a_straight_path_is_the_projection(rng):
    direction = geometry.unit(rng.normal(size=5))
    knots = np.sort(np.r_[0, rng.uniform(0, 9, 7)])[:, None] * direction
    cells = rng.normal(0, 4, (50, 5))
    time = Curve.through(knots, knots, closed=False).locate(cells)
    np.testing.assert_allclose(time, cells @ direction, atol=1e-9)


def test_time_on_a_circle_is_the_angle(rng):
    def circle(angle):
        return np.c_[np.cos(angle), np.sin(angle)]

    knots, angle = circle(np.arange(24) * np.pi / 12), rng.uniform(0.01, 6.27, 50)
    curve = Curve.through(knots, knots, closed=True)
    time = curve.locate(circle(angle))
    np.testing.assert_allclose(2 * np.pi * time / curve.length, angle, atol=1e-3)


def test_absorption_is_the_gamblers_ruin():
    steps = 0.6 * np.eye(8, k=1) + 0.4 * np.eye(8, k=-1)
    steps[[0, -1]] = 0
    wins = (1 - (2 / 3) ** np.arange(8)) / (1 - (2 / 3) ** 7)
    found = fates.absorption(steps, np.eye(8)[:, [0, 7]])
    np.testing.assert_allclose(found, np.c_[1 - wins, wins], atol=1e-11)
