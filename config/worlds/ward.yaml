# cliff.yaml explains the keys.
map: |
  ......G
  ..#..X.
  ..#....
  ..##...
  S....X.
gamma: 0.95
slip: 0.2
step_reward: -0.1
goal_reward: 10
stairwell_reward: -10
stairwell_ends: true
max_steps: 200
good: 2.65  # the optimum is 3.311
