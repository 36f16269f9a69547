//! Divides a limited length among texts, so that a long one cannot crowd out the others.

/// How much of `total` each length gets: all that it needs, or as much as any other that is cut.
pub fn fair_shares(lengths: &[usize], mut total: usize) -> Vec<usize> {
    let mut shortest_first = Vec::from_iter(0..lengths.len());
    shortest_first.sort_by_key(|index| lengths[*index]);
    let mut shares = vec![0; lengths.len()];
    for (served, index) in shortest_first.into_iter().enumerate() {
        shares[index] = lengths[index].min(total / (lengths.len() - served));
        total -= shares[index];
    }
    shares
}
