// The item ids in the test cart, stored in sessionStorage.

export const getCartIds = () => JSON.parse(sessionStorage.getItem("cart") ?? "[]");
export const setCartIds = (ids) => sessionStorage.setItem("cart", JSON.stringify([...new Set(ids)]));
export const addToCart = (id) => setCartIds([...getCartIds(), id]);
export const removeFromCart = (id) => setCartIds(getCartIds().filter((cartId) => cartId !== id));
