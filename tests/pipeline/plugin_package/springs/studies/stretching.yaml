description: A spring's energy
model: spring
grid: {stretch: [1, 2, 4], stiffness: 3}
