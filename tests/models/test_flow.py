import pytest
import torch
from torch.testing import assert_close

from handcast.models import flow


def test_time_runs_from_noise_to_data():
    data = torch.full((64, 3), 5.0)
    problem = flow.flow_problem(data, None, torch.Generator().manual_seed(0), shortcut_share=0)
    assert_close(problem.x + (1 - problem.t[:, None]) * problem.velocity, data)


@pytest.mark.parametrize("steps", [1, 2, 3, 4, 50])
def test_sampling_lands_on_a_single_data_point(steps):
    end = flow.sample(lambda x, t, d: flow.velocity_toward(torch.tensor(2.0), x, t), torch.randn(8, 3), steps)
    assert_close(end, torch.full((8, 3), 2.0))


def test_masked_entries_do_not_count():
    problem = flow.flow_problem(torch.zeros(4, 2), None, torch.Generator(), shortcut_share=0)
    wrong = problem.velocity + torch.tensor([0.0, 9.0])
    assert flow.flow_loss(wrong, problem, torch.tensor([1.0, 0.0])) == 0
    assert flow.flow_loss(wrong, problem, torch.ones(2)) > 0


def test_the_tempered_loss_is_least_at_the_median():
    guess, data = torch.zeros(1, requires_grad=True), torch.tensor([[0.0], [1], [1.5], [2], [50]])
    optimiser = torch.optim.Adam([guess], 0.02)
    for _ in range(300):
        optimiser.zero_grad()
        flow.tempered_loss(guess - data, torch.ones(()), (1,), 1e-3).backward()
        optimiser.step()
    assert guess.item() == pytest.approx(1.5, abs=0.1)


def test_one_shortcut_step_keeps_two_modes_where_one_plain_step_gives_their_mean():
    generator = torch.manual_seed(0)
    sizes = [(3, 64), (64, 64), (64, 1)]
    network = torch.nn.Sequential(*[m for s in sizes for m in (torch.nn.Linear(*s), torch.nn.SiLU())][:-1])
    optimiser = torch.optim.Adam(network.parameters(), 5e-3)

    def velocity(x, t, d):
        return flow.velocity_toward(network(torch.cat([x, 3 * t[:, None], 3 * d[:, None]], 1)), x, t)

    for _ in range(900):
        problem = flow.flow_problem(2.0 * torch.randint(2, (256, 1)) - 1, velocity, generator)
        optimiser.zero_grad()
        flow.flow_loss(velocity(*problem[:3]), problem, (1 - problem.t[:, None]) ** 2).backward()
        optimiser.step()
    noise = torch.randn(1000, 1)
    assert flow.sample(velocity, noise, 1).abs().mean() > 0.7
    assert flow.sample(lambda x, t, d: velocity(x, t, 0 * d), noise, 1).abs().mean() < 0.3
