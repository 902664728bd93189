# Each is five objects.
components: 10
