"""RobotEnv: a policy acts through the config that the recorder has."""
