from kernel_usage.cli.main import main

main()
