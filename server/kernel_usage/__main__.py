from kernel_usage.faces.cli.main import main

main()
