fn main() -> std::process::ExitCode {
    gputap::cli_main()
}
