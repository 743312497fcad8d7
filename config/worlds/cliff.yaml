# S start, G goal, X stairwell, # wall. Walls and edges leave the robot in place.
map: |
  ........
  ........
  ........
  SXXXXXXG
gamma: 0.99
slip: 0  # the chance that a move goes to one side or the other
step_reward: -1
goal_reward: 10  # on top of the step's
stairwell_reward: -100  # in all; entering a stairwell is the collision
stairwell_ends: false  # false: back to S, and the episode goes on
max_steps: 200
good: -3.5  # a greedy policy worth this much from S is good; the optimum is 0.579
