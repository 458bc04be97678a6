"""What `solve` tells a person: its rows, and any bounds on the best return in words."""

from vemodels.experiments.results import Results, Summary


def summarise(results: Results) -> Summary:
    remarks = []
    for row in (row for row in results.rows if row.get("belief")):
        lower, upper = row["belief_lower"], row["belief_upper"]
        share = (upper - lower) / (max(abs(lower), abs(upper)) or 1)
        bounds = f"between {lower:.6g} and {upper:.6g}, a gap of {share:.2%}"
        found = bounds if share > 1e-6 else f"{lower:.6g}"
        remarks.append(f"From observations alone, the best return on {row['env']} is {found}.")
    return Summary(results.table.drop(columns="belief", errors="ignore"), tuple(remarks))
