use std::process::ExitCode;

fn main() -> ExitCode {
    rustls::crypto::ring::default_provider().install_default().expect("nothing has chosen a provider yet");
    mcplane::cli::run()
}
