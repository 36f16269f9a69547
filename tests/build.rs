//! Tells the tests whether `MCPLANE_TEST_DATA` is set, so that those that need it are reported as ignored without it.

fn main() {
    println!("cargo::rerun-if-env-changed=MCPLANE_TEST_DATA");
    println!("cargo::rustc-check-cfg=cfg(has_test_data)");
    if std::env::var_os("MCPLANE_TEST_DATA").is_some_and(|directory| !directory.is_empty()) {
        println!("cargo::rustc-cfg=has_test_data");
    }
}
