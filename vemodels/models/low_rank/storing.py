"""How a `LowRankModel` is stored."""

from scipy import sparse

from vemodels._support import arrays
from vemodels.models.fitted import FitRecord, fit_of, header_of, with_fit
from vemodels.models.low_rank.factored_mdp import FactoredMDP
from vemodels.models.low_rank.model import LowRankModel, TabularFit
from vemodels.records.mdp import MDP
from vemodels.records.spaces import Spaces
from vemodels.records.transitions import Labels
from vemodels.storage.archive import Contents, Format


def _pack(model: LowRankModel) -> Contents:
    mdp, header = model.mdp, header_of(model) | {"labels": model.labels}
    header |= {"spaces": model.spaces._asdict()} if model.spaces else {}
    stored = {"rewards": mdp.rewards, "continuation": mdp.continuation, "allowed": mdp.allowed}
    stored["visits"] = fit_of(model).visits
    if isinstance(mdp, FactoredMDP):
        return Contents(header, stored | {"D": mdp.D, "K": mdp.K})
    rows = mdp.transitions
    return Contents(
        header, stored | {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
    )


def _unpack(contents: Contents) -> LowRankModel:
    header, stored = contents
    shape = actions, states = stored["rewards"].shape
    outside = {
        "rewards": arrays.finite("rewards", stored["rewards"], shape),
        "continuation": arrays.finite("continuation", stored["continuation"], shape),
        "allowed": arrays.flags("allowed", stored["allowed"], shape),
        "discount": header["discount"],
    }
    mdp: FactoredMDP | MDP
    if "D" in stored:
        mdp = FactoredMDP(stored["D"], stored["K"], **outside)
    else:
        entries = stored["data"], stored["indices"], stored["indptr"]
        rows = sparse.csr_array(entries, shape=(actions * states, states))
        rows.check_format(full_check=True)
        mdp = MDP(rows, **outside)
    labels = header["labels"] and Labels(*header["labels"])
    if labels and tuple(map(len, labels)) != (states, actions):
        raise ValueError("its labels do not fit its arrays")
    spaces = Spaces(**header["spaces"]) if "spaces" in header else None
    visits = arrays.finite("visits", stored["visits"], shape) if "visits" in stored else None
    fit = TabularFit(mdp, FitRecord(**header["record"]), labels, spaces, visits)
    return with_fit(LowRankModel(**header["settings"]), fit)


FORMAT = Format(LowRankModel, 2, _pack, _unpack)
