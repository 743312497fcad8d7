from replay_buffer_ros.cli.main import main

raise SystemExit(main())
