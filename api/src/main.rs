use std::process::ExitCode;

fn main() -> ExitCode {
    mcplane_mcp::install_tls();
    mcplane::cli::run()
}
