"""The paper's data: vessel power and weather, from Shifts (Malinin et al., 2021 and 2022)."""
