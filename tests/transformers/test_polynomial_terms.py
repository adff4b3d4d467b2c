"""This test compares the polynomial expansion with scikit-learn's."""

from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures

from sparkml_course.transformers.core.polynomial import Polynomial
from tests.strategies import forms, seeds, sparse_rows


@given(seeds, forms, st.integers(1, 4), st.booleans())
def test_polynomial_terms_are_scikit_learns(seed, form, degree, interaction_only):
    _, x, _ = sparse_rows(seed, rows=12, width=3)
    ours = Polynomial(3, degree, interaction_only)
    peer = PolynomialFeatures(degree, interaction_only=interaction_only, include_bias=False).fit(x)
    order = [
        list(peer.get_feature_names_out(list("abc"))).index(n.replace("*", " "))
        for n in ours.names("abc")
    ]
    terms = ours.expand(form(x))
    assert (sparse.issparse(terms), ours.term_count()) == (
        sparse.issparse(form(x)),
        peer.n_output_features_,
    )
    assert_allclose(sparse.csr_array(terms).toarray(), peer.transform(x)[:, order])
