use std::collections::BTreeMap;

fn main() {
    let mut groups: BTreeMap<String, Vec<u64>> = BTreeMap::new();
    for i in 0..600_000u64 {
        groups.entry((i * 31 % 5003).to_string()).or_default().push(i * 17 % 1009);
    }
    groups.values_mut().for_each(|values| values.sort());
    println!("{}", groups.len());
}
